#pragma once

#include <gantry/gantry.hpp>

#include <array>
#include <vector>

// A 2D heat solver over a group of devices. Each owns a band of rows, with a ghost row above and below.
namespace heat {

/// One step for the rows between the first and the last of `input`. The boundary columns are unchanged.
GANTRY_PORTABLE void diffuse(gantry::Thread thread, const float* input, float* output, std::size_t width) {
  if (thread.x == 0 || thread.x + 1 >= width) return;
  const float* cell = input + (thread.y + 1) * width + thread.x;
  output[thread.y * width + thread.x] = 0.25F * ((cell[-1] + cell[1]) + (*(cell - width) + cell[width]));
}

class Solver {
 public:
  /// `plate` has `width` columns and its first and last rows are fixed. Each device needs three other rows.
  Solver(const gantry::Group& group, const std::vector<float>& plate, std::size_t width) : width_(width) {
    const std::size_t row_count = plate.size() / width - 2;
    for (const gantry::Device& gpu : group) {
      Band& band = bands_.emplace_back(Band{gpu.stream("interior"), gpu.stream("edges")});
      band.first_row = row_count * gpu.index() / group.size();
      band.row_count = row_count * (gpu.index() + 1) / group.size() - band.first_row;
      for (gantry::Buffer<float>& grid : band.grids) {
        grid = band.interior.allocate<float>((band.row_count + 2) * width);
        band.interior.copy(gantry::borrow(&plate[band.first_row * width], grid.size()), grid);
      }
    }
    group.done().wait();
    for (std::size_t index = 0; index < bands_.size(); ++index) {
      record_step(index, 0);
      record_step(index, 1);
    }
  }

  /// Submits one step. The edges and their exchange overlap with the interior.
  gantry::Future step() {
    std::vector<gantry::Future> previous_edges;
    previous_edges.reserve(bands_.size());
    for (const Band& band : bands_) previous_edges.push_back(band.edges.done());

    for (std::size_t index = 0; index < bands_.size(); ++index) {
      const Band& band = bands_[index];
      const gantry::Future& above = previous_edges[index == 0 ? index : index - 1];
      const gantry::Future& below = previous_edges[index + 1 == bands_.size() ? index : index + 1];
      band.edges.submit(band.edge_steps[current_grid_], {.wait = {band.interior.done(), above, below}});
      band.interior.submit(band.interior_steps[current_grid_], {.wait = {previous_edges[index]}});
    }
    current_grid_ = 1 - current_grid_;
    return bands_.back().interior.done();
  }

  /// Waits for all steps, and writes the rows that they changed into `plate`.
  void read(std::vector<float>& plate) {
    std::vector<gantry::Future> copies;
    for (Band& band : bands_) {
      band.interior.after(band.edges.done());
      const gantry::View<float> owned_rows = get_rows(band, current_grid_, 1, band.row_count);
      copies.push_back(band.interior.copy(
          owned_rows, gantry::borrow(&plate[(band.first_row + 1) * width_], owned_rows.size())));
    }
    gantry::when_all(copies).wait();
  }

 private:
  struct Band {
    gantry::Stream interior;
    gantry::Stream edges;
    std::size_t first_row = 0;
    std::size_t row_count = 0;
    // Double-buffered: a step reads one grid and writes the other.
    std::array<gantry::Buffer<float>, 2> grids{};
    std::array<gantry::CommandBuffer, 2> interior_steps{};
    std::array<gantry::CommandBuffer, 2> edge_steps{};
  };

  gantry::View<float> get_rows(Band& band, int grid, std::size_t first_row, std::size_t count) const {
    return band.grids[grid].view(first_row * width_, count * width_);
  }

  void record_step(std::size_t index, int source_grid) {
    Band& band = bands_[index];
    const int destination_grid = 1 - source_grid;
    const auto record_diffuse = [&](gantry::CommandBuffer& commands, std::size_t first_row,
                                    std::size_t count) {
      commands.launch(gantry::portable<diffuse>, gantry::cover({width_, count}),
                      get_rows(band, source_grid, first_row - 1, count + 2),
                      get_rows(band, destination_grid, first_row, count), width_);
    };
    record_diffuse(band.interior_steps[source_grid], 2, band.row_count - 2);

    gantry::CommandBuffer& edges = band.edge_steps[source_grid];
    record_diffuse(edges, 1, 1);
    record_diffuse(edges, band.row_count, 1);
    if (index > 0)
      edges.copy(get_rows(band, destination_grid, 1, 1),
                 get_rows(bands_[index - 1], destination_grid, bands_[index - 1].row_count + 1, 1));
    if (index + 1 < bands_.size())
      edges.copy(get_rows(band, destination_grid, band.row_count, 1),
                 get_rows(bands_[index + 1], destination_grid, 0, 1));
  }

  std::size_t width_;
  std::vector<Band> bands_;
  int current_grid_ = 0;
};

}  // namespace heat

#pragma once

#include "base/units.hpp"
#include "base/yaml.hpp"

#include <gantry/config.hpp>

#include <algorithm>
#include <format>
#include <functional>
#include <memory>

// The combinators from which keys.cpp builds the table of keys.
namespace gantry::config {

/// Above this count the file is assumed not to be a config, and hints are no longer computed.
constexpr std::size_t max_findings = 1000;

/// Reports errors for the key at `path` in one section (a group, a link, the root) of a config.
struct Reporter {
  Findings& findings;
  const Places& places;
  std::string section;  ///< Names the section in messages when the config has no source file.
  std::string path;

  Reporter operator/(std::string_view key) const;
  /// `problem` continues a sentence that starts with the key.
  void reject(std::string_view code, const std::string& problem, const std::string& hint) const;
};

/// A YAML value, with the outputs for its location and its errors.
struct Source {
  const yaml::Document& document;
  const yaml::Node& node;
  Findings& findings;
  Places& places;
  std::string path;

  /// The map value or list item at `index`. Records its location.
  Source get_child(std::size_t index) const;
  /// Like `get_child`, for a section that records its locations in `section_places`.
  Source get_section(std::size_t index, Places& section_places) const;
  /// Returns whether the value is of `kind`; otherwise reports an error whose hint names `expected`. An empty
  /// value counts as an empty map.
  bool expect_kind(yaml::Node::Kind kind, std::string_view expected) const;
  void reject(const std::string& hint) const;
  void reject_key(std::size_t index, const std::string& hint) const;
  /// Erases the locations of the inherited value that this one replaces.
  void clear_locations() const;
};

/// The parser, validator and schema of a value type. `read` only converts, so that `check` applies all other
/// rules to a config built in code as well.
template <class T>
struct Type {
  std::string schema;  ///< The members of a JSON Schema object.
  std::function<void(const Source&, T&)> read;
  std::function<void(const Reporter&, const T&)> check = [](const Reporter&, const T&) {};
  std::vector<std::string> keys;  ///< Empty unless the type is a record.
};

template <class Owner>
struct Key {
  std::string name;
  Type<Owner> type;
};

template <class Owner>
using Keys = std::vector<Key<Owner>>;

/// `parse` returns a `Parsed<T>`. A rejected value leaves its field unchanged.
template <class T, class Parse>
Type<T> scalar(std::string schema, std::string expected, Parse parse) {
  return {std::move(schema),
          [expected = std::move(expected), parse = std::move(parse)](const Source& source, T& field) {
            if (!source.expect_kind(yaml::Node::Kind::scalar, expected)) return;
            Parsed<T> parsed = parse(source.node.text);
            if (parsed.value) {
              field = std::move(*parsed.value);
            } else {
              source.reject(parsed.hint.empty() ? std::format("Write {}.", expected) : parsed.hint);
            }
          }};
}

template <class T>
Type<std::optional<T>> optional(const Type<T>& type) {
  return {type.schema,
          [read = type.read](const Source& source, std::optional<T>& field) {
            const std::size_t previous_finding_count = source.findings.size();
            T value{};
            read(source, value);
            if (source.findings.size() == previous_finding_count) field = std::move(value);
          },
          [check = type.check](const Reporter& reporter, const std::optional<T>& field) {
            if (field) check(reporter, *field);
          }};
}

inline std::string add_description(std::string_view description, std::string_view schema) {
  return std::format(R"("description":"{}",{})", description, schema);
}

/// A key for the field that `field(owner)` returns.
template <class Owner, class Field, class T>
Key<Owner> key_at(std::string name, Field field, const Type<T>& type, std::string_view description) {
  return {std::move(name),
          {add_description(description, type.schema),
           [field, read = type.read](const Source& source, Owner& owner) { read(source, field(owner)); },
           [field, check = type.check](const Reporter& at, const Owner& owner) { check(at, field(owner)); }}};
}

template <class Owner, class T>
Key<Owner> key(std::string name, T Owner::* field, const Type<T>& type, std::string_view description) {
  return key_at<Owner>(std::move(name), std::mem_fn(field), type, description);
}

template <class Owner, class T>
Key<Owner> key(std::string name, std::optional<T> Owner::* field, const Type<T>& type,
               std::string_view description) {
  return key(std::move(name), field, optional(type), description);
}

inline std::string describe_map(std::string_view example) {
  return std::format("a map such as `{}`", example);
}

/// The hint for a key that is not among `names`.
std::string get_unknown_key_hint(const std::string& key, const std::vector<std::string>& names);

/// A map of `keys`, which are read in table order. The fields of omitted keys keep their values. `example`
/// appears in the hint for a value that is not a map.
template <class Owner>
Type<Owner> record(const Keys<Owner>& keys, std::string_view example) {
  std::vector<std::string> names;
  std::string properties;
  for (const auto& [name, type] : keys) {
    properties += std::format(R"({}"{}":{{{}}})", names.empty() ? "" : ",", name, type.schema);
    names.push_back(name);
  }
  // A `Type` is copied into each enclosing type; sharing avoids copying whole subtrees.
  const auto shared = std::make_shared<const Keys<Owner>>(keys);
  return {
      std::format(R"("type":["object","null"],"additionalProperties":false,"properties":{{{}}})", properties),
      [shared, names, expected = describe_map(example)](const Source& source, Owner& owner) {
        if (!source.expect_kind(yaml::Node::Kind::map, expected)) return;
        const std::vector<yaml::Node>& given = source.node.keys;
        for (std::size_t i = 0; i < given.size(); ++i) {
          if (std::ranges::count(names, given[i].text) == 0 && source.findings.size() < max_findings) {
            source.reject_key(i, get_unknown_key_hint(given[i].text, names));
          }
        }
        for (const auto& [name, type] : *shared) {
          const auto found = std::ranges::find(given, name, &yaml::Node::text);
          if (found != given.end())
            type.read(source.get_child(static_cast<std::size_t>(found - given.begin())), owner);
        }
      },
      [shared](const Reporter& reporter, const Owner& owner) {
        for (const auto& [name, type] : *shared) type.check(reporter / name, owner);
      },
      names};
}

}  // namespace gantry::config

<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">
<nvidia_smi_log>
	<driver_version>580.95.05</driver_version>
	<cuda_version>13.0</cuda_version>
	<attached_gpus>3</attached_gpus>
	<gpu id="00000000:17:00.0">
		<product_name>NVIDIA A100 80GB PCIe</product_name>
		<uuid>GPU-5e1d0000-0000-4000-8000-000000000000</uuid>
		<mig_mode><current_mig>Disabled</current_mig></mig_mode>
		<gpu_recovery_action>None</gpu_recovery_action>
		<pci><pci_gpu_link_info>
			<pcie_gen><max_link_gen>4</max_link_gen><current_link_gen>1</current_link_gen></pcie_gen>
			<link_widths><max_link_width>16x</max_link_width></link_widths>
		</pci_gpu_link_info></pci>
		<clocks_event_reasons>
			<clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
			<clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
		</clocks_event_reasons>
		<fb_memory_usage><total>81920 MiB</total><free>81000 MiB</free></fb_memory_usage>
		<compute_mode>Default</compute_mode>
		<ecc_mode><current_ecc>Enabled</current_ecc></ecc_mode>
		<ecc_errors><volatile><dram_correctable>7</dram_correctable><dram_uncorrectable>0</dram_uncorrectable></volatile></ecc_errors>
		<remapped_rows><remapped_row_pending>No</remapped_row_pending><remapped_row_failure>No</remapped_row_failure></remapped_rows>
		<fabric><state>N/A</state><status>N/A</status></fabric>
		<processes><process_info><type>G</type></process_info></processes>
	</gpu>
	<gpu id="00000000:2A:00.0">
		<product_name>NVIDIA A100 80GB PCIe</product_name>
		<uuid>GPU-5e1d0001-0000-4000-8000-000000000000</uuid>
		<mig_mode><current_mig>Disabled</current_mig></mig_mode>
		<gpu_recovery_action>None</gpu_recovery_action>
		<pci><pci_gpu_link_info>
			<pcie_gen><max_link_gen>4</max_link_gen><current_link_gen>1</current_link_gen></pcie_gen>
			<link_widths><max_link_width>16x</max_link_width></link_widths>
		</pci_gpu_link_info></pci>
		<clocks_event_reasons>
			<clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
			<clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
		</clocks_event_reasons>
		<fb_memory_usage><total>81920 MiB</total><free>81000 MiB</free></fb_memory_usage>
		<compute_mode>Default</compute_mode>
		<ecc_mode><current_ecc>Enabled</current_ecc></ecc_mode>
		<ecc_errors><volatile><dram_correctable>7</dram_correctable><dram_uncorrectable>0</dram_uncorrectable></volatile></ecc_errors>
		<remapped_rows><remapped_row_pending>No</remapped_row_pending><remapped_row_failure>No</remapped_row_failure></remapped_rows>
		<fabric><state>N/A</state><status>N/A</status></fabric>
		<processes><process_info><type>C+G</type></process_info></processes>
	</gpu>
	<gpu id="00000000:CA:00.0">
		<product_name>NVIDIA A100 80GB PCIe</product_name>
		<uuid>GPU-5e1d0002-0000-4000-8000-000000000000</uuid>
		<mig_mode><current_mig>Disabled</current_mig></mig_mode>
		<gpu_recovery_action>None</gpu_recovery_action>
		<pci><pci_gpu_link_info>
			<pcie_gen><max_link_gen>4</max_link_gen><current_link_gen>1</current_link_gen></pcie_gen>
			<link_widths><max_link_width>16x</max_link_width></link_widths>
		</pci_gpu_link_info></pci>
		<clocks_event_reasons>
			<clocks_event_reason_gpu_idle>Active</clocks_event_reason_gpu_idle>
			<clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
		</clocks_event_reasons>
		<fb_memory_usage><total>81920 MiB</total><free>81000 MiB</free></fb_memory_usage>
		<compute_mode>Default</compute_mode>
		<ecc_mode><current_ecc>Enabled</current_ecc></ecc_mode>
		<ecc_errors><volatile><dram_correctable>7</dram_correctable><dram_uncorrectable>0</dram_uncorrectable></volatile></ecc_errors>
		<remapped_rows><remapped_row_pending>No</remapped_row_pending><remapped_row_failure>No</remapped_row_failure></remapped_rows>
		<fabric><state>N/A</state><status>N/A</status></fabric>
		<processes></processes>
	</gpu>
</nvidia_smi_log>

<system version="1">
  <cpu numaid="1" affinity="ffff0000,ffff0000">
    <pci busid="0000:ca:00.0" class="0x030200" vendor="0x10de" link_speed="16.0 GT/s PCIe" link_width="16">
      <gpu dev="2" sm="80"/>
    </pci>
    <pci busid="0000:cb:00.0" class="0x030000" vendor="0x1a03"/>
  </cpu>
  <cpu numaid="0" affinity="0000ffff,0000ffff">
    <pci busid="0000:10:00.0" class="0x060400">
      <pci busid="0000:17:00.0" class="0x030200" vendor="0x10de" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="80"><nvlink target="0000:2a:00.0" count="12" tclass="0x030200"/></gpu>
      </pci>
      <pci busid="0000:2a:00.0" class="0x030200" vendor="0x10de" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="80"><nvlink target="0000:17:00.0" count="12" tclass="0x030200"/></gpu>
      </pci>
    </pci>
  </cpu>
</system>

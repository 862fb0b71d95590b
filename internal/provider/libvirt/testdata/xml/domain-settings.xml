<domain type="qemu">
  <name>shop-web-cccccccccc</name>
  <uuid>fa77c408-4016-54f9-8264-7c2276425432</uuid>
  <metadata><devbox:stamp format="1" installation="aaaaaaaaaa" project="bbbbbbbbbb" machine="cccccccccc" name="web" xmlns:devbox="urn:devbox:stamp"></devbox:stamp></metadata>
  <memory unit="KiB">1048576</memory>
  <vcpu>2</vcpu>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
    <boot dev="hd"></boot>
    <bios useserial="yes"></bios>
  </os>
  <features>
    <acpi></acpi>
    <apic></apic>
  </features>
  <cpu mode="custom">
    <model>Haswell</model>
    <topology sockets="1" cores="2" threads="1"></topology>
  </cpu>
  <clock offset="utc"></clock>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2" discard="unmap"></driver>
      <source file="/pool/devbox-aaaaaaaaaa-bbbbbbbbbb-cccccccccc-root.qcow2"></source>
      <target dev="vda" bus="virtio"></target>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x04" function="0x0"></address>
    </disk>
    <disk type="file" device="disk">
      <driver name="qemu" type="raw"></driver>
      <source file="/pool/devbox-aaaaaaaaaa-bbbbbbbbbb-cccccccccc-seed.iso"></source>
      <target dev="vdb" bus="virtio"></target>
      <readonly></readonly>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x05" function="0x0"></address>
    </disk>
    <controller type="usb" model="none"></controller>
    <interface type="user">
      <mac address="52:54:00:de:b0:01"></mac>
      <model type="virtio"></model>
      <rom enabled="no"></rom>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x03" function="0x0"></address>
    </interface>
    <serial type="pty">
      <log file="/logs/devbox-aaaaaaaaaa-bbbbbbbbbb-cccccccccc-console.log" append="off"></log>
    </serial>
    <graphics type="vnc" autoport="yes" passwd="s3cret-8" listen="127.0.0.1"></graphics>
    <video>
      <model type="vga"></model>
    </video>
    <memballoon model="none"></memballoon>
    <rng model="virtio">
      <backend model="random">/dev/urandom</backend>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x06" function="0x0"></address>
    </rng>
  </devices>
</domain>

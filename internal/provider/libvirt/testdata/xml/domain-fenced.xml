<domain type="qemu">
  <name>shop-web-cccccccccc</name>
  <uuid>fa77c408-4016-54f9-8264-7c2276425432</uuid>
  <metadata><devbox:stamp format="1" installation="aaaaaaaaaa" project="bbbbbbbbbb" machine="cccccccccc" name="web" xmlns:devbox="urn:devbox:stamp"></devbox:stamp></metadata>
  <memory unit="KiB">1048576</memory>
  <vcpu>2</vcpu>
  <os>
    <type arch="x86_64" machine="pc">hvm</type>
    <boot dev="hd"></boot>
    <bios useserial="yes"></bios>
  </os>
  <features>
    <acpi></acpi>
    <apic></apic>
  </features>
  <cpu mode="custom" check="none">
    <model>qemu64</model>
    <topology sockets="1" cores="2" threads="1"></topology>
    <feature policy="require" name="lahf_lm"></feature>
    <feature policy="require" name="popcnt"></feature>
    <feature policy="require" name="ssse3"></feature>
    <feature policy="require" name="sse4.1"></feature>
    <feature policy="require" name="sse4.2"></feature>
    <feature policy="require" name="abm"></feature>
    <feature policy="require" name="avx"></feature>
    <feature policy="require" name="avx2"></feature>
    <feature policy="require" name="bmi1"></feature>
    <feature policy="require" name="bmi2"></feature>
    <feature policy="require" name="f16c"></feature>
    <feature policy="require" name="fma"></feature>
    <feature policy="require" name="movbe"></feature>
    <feature policy="require" name="xsave"></feature>
    <feature policy="require" name="xsaveopt"></feature>
    <feature policy="require" name="aes"></feature>
    <feature policy="require" name="pclmuldq"></feature>
    <feature policy="require" name="rdrand"></feature>
    <feature policy="disable" name="svm"></feature>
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
    <serial type="pty">
      <log file="/logs/devbox-aaaaaaaaaa-bbbbbbbbbb-cccccccccc-console.log" append="off"></log>
    </serial>
    <video>
      <model type="vga"></model>
    </video>
    <memballoon model="none"></memballoon>
    <rng model="virtio">
      <backend model="random">/dev/urandom</backend>
      <address type="pci" domain="0x0000" bus="0x00" slot="0x06" function="0x0"></address>
    </rng>
  </devices>
  <commandline xmlns="http://libvirt.org/schemas/domain/qemu/1.0">
    <arg value="-netdev"></arg>
    <arg value="user,id=hostnet0,restrict=on,host=10.0.2.4,ipv6=off"></arg>
    <arg value="-device"></arg>
    <arg value="virtio-net-pci,netdev=hostnet0,mac=52:54:00:de:b0:01,addr=0x3,romfile="></arg>
    <arg value="-netdev"></arg>
    <arg value="hubport,id=fence,hubid=0"></arg>
    <arg value="-device"></arg>
    <arg value="virtio-net-pci,netdev=fence,mac=52:54:00:de:b0:02,addr=0xe,romfile="></arg>
    <arg value="-netdev"></arg>
    <arg value="hubport,id=drain,hubid=0"></arg>
  </commandline>
</domain>

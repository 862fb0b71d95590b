<network>
  <name>devbox-aaaaaaaaaa-bbbbbbbbbb-back</name>
  <metadata><devbox:stamp format="1" installation="aaaaaaaaaa" project="bbbbbbbbbb" name="back" xmlns:devbox="urn:devbox:stamp"></devbox:stamp></metadata>
  <bridge stp="off"></bridge>
  <ip address="10.66.4.1" prefix="22"></ip>
</network>

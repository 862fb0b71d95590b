<network>
  <name>devbox-aaaaaaaaaa-bbbbbbbbbb-lab</name>
  <metadata><devbox:stamp format="1" installation="aaaaaaaaaa" project="bbbbbbbbbb" name="lab" xmlns:devbox="urn:devbox:stamp"></devbox:stamp></metadata>
  <forward mode="nat"></forward>
  <bridge stp="off"></bridge>
  <ip address="10.66.3.1" prefix="24"></ip>
</network>

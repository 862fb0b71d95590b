<devbox:stamp format="1" installation="aaaaaaaaaa" project="bbbbbbbbbb" machine="cccccccccc" name="web" xmlns:devbox="urn:devbox:stamp"></devbox:stamp>

swap_file: /swapfile
swap_size_mib: 64

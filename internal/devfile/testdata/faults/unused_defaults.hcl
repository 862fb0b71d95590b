defaults {
  memroy = 512 # ERROR: unknown attribute "memroy"
}

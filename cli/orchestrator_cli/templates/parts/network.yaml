# The network is open, so that every kind of login works. To close it, start from these lines, and
# add your package registry. A step that fails for lack of a host names it.
# network_mode: allowlist
# network_allowlist: __HOSTS__

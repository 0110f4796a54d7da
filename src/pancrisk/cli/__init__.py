"""The `pancrisk` command. Each subcommand is one Python call."""

"""What the subcommands of ``pyg-gauge`` do, and the files that they write."""

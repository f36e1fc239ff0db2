"""Models from gridded files to gridded files, which compute on the icosphere."""

"""Floor 4: files, figures and the command line. Optional packages are imported here only, and only when used."""

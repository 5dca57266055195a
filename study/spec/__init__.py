"""From TOML to a frozen description of a study."""

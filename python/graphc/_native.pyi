__version__: str

# src/command.rs

def run_command(arguments: list[str]) -> int: ...

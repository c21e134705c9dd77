from nixie_client.api import Client, Letter, NixieError, Run, Step, Stopped

__all__ = ["Client", "Letter", "NixieError", "Run", "Step", "Stopped"]

"""Who may use Nixie: accounts and tokens."""

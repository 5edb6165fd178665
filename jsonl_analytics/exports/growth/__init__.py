"""What an append has to add: which logs an export holds already, and which of them have grown."""

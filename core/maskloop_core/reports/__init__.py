"""What a run hands to a person: tables, measurements, pictures and an account of what it did."""

"""Whether a case is valid: each check, with the evidence that it rests on."""

"""Why a censored case failed, and whose fault that is."""

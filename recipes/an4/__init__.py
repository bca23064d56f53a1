"""CMU AN4: 45 minutes of spelled words, numbers and short commands."""

"""Common Voice: sentences read by volunteers, in over a hundred languages."""

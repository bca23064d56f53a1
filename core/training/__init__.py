"""The collaborators behind `Brain.fit` and `Brain.evaluate`."""

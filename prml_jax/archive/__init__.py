"""The file format of saved models and checkpoints. docs/saving.md describes it."""

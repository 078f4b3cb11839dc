"""Ragged data to padded buckets, to chunks, to devices. Nothing here knows a model."""

"""Drawing and fitting many mock samples."""

"""One reader per file format. Each returns checked arrays, or raises `UserError` naming the file."""

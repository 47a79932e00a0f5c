"""Small tools that need no model."""

"""The course: its notebooks as files, and the plumbing that the lessons call."""

"""Running a short command and asking a worker a question, each within a time limit."""

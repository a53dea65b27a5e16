"""The journal, which stores every request, job and result so that no job is paid for twice."""

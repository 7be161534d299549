"""Mail is built and checked in the caller. Only its delivery is a job."""

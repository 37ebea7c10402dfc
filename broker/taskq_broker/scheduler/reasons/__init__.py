"""Why a job waits, or could never run. Nothing here decides."""

"""Running a flow: steps, the call loop and the journal."""

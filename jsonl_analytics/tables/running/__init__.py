"""Where work runs and where frames wait. Nothing here knows of formats or parts."""

"""The image viewer that the report and the readers' page share."""

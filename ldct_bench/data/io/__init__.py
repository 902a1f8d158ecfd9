"""Files to HU and back: DICOM, arrays and volumes."""

"""The calculator page, the REST interface and the CDS Hooks service."""

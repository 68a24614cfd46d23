"""The record's rules: what the receiver lacks, and what it must lose."""

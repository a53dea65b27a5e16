"""Parsing of delimited text and workbooks into columns."""

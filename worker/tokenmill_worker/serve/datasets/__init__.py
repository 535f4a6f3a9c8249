"""Endpoints that read datasets under the server's roots.

`listing` finds them. `reading` and `history` give what is stored, for the endpoints of `folders` and `jobs` alike.
`scans` goes through all the documents.
"""

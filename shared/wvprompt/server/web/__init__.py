"""What the pages of all three services share. Pages are `/` and everything under `/ui`.

`site` adds a service's pages to its application, with the shared ones in `sign_in`, `operating` and
`docs`. `sessions` identifies a browser, `forms` and `licence_form` read what it submits, and
`rendering` fills the templates.
"""

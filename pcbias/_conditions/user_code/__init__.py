"""Users' own functions: what identifies one, how it reaches a worker, and how it is called.

A function is identified by a hash of its code and of what it reads. Start at `code.py`.

    code             the label, such as `low_pass@3f9a01bc22d7`, and the pickle for workers
    fingerprint      the hash of all that a function can reach
    source           whether code is the user's or a library's, and its syntax tree
    observer         traces trial calls of the function, to find what it reads
    variables_read   which environment variables count
    files_read       which files count
    paths_in_source  the paths that the source names, even on a branch that no trial call takes
    excerpt          its text, for the table `runs`
    calling          seeds a call, explains its errors, and warns if it hangs
"""

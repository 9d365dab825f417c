"""`radiofix site edit`: a page that edits the site file.

The page holds a list of edits. The server replays them on the file to show a draft, and again to save it.
So Undo drops the last edit, every draft is judged by the site file's own reader, and no state is kept here.
"""

"""The search for tight bounds. Every `Bound` that it yields comes from the package above.

`strategy` says what runs when, `settings` holds every tuned number, and `budget` shares out the
seconds or steps. Each of the other files is the search of one method.
"""

"""Building series and labels from a table and its `Schema`. What does not fit is an error."""

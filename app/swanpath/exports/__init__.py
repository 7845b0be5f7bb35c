"""Files for other tools and readers: spreadsheets, handouts, audiences and conversion uploads."""

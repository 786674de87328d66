return encoded_entries(ARGV)

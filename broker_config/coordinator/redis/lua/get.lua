return encoded_rows(ARGV)

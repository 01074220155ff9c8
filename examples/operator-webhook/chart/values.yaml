image: example.com/banners
# The webhook refuses a Banner whose text is longer.
maxLength: 20

"""What requests to models cost, and the record of them."""

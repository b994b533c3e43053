// Each host supplies its own module to the extensions that it loads.
declare module "@earendil-works/pi-ai";
declare module "@oh-my-pi/pi-ai";

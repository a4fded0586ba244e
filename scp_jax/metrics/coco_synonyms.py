"""The words that count as each of COCO's 80 objects, in CHAIR.

The metric is defined by this choice of words, which Rohrbach et al. (2018) took from Lu et al.
(2018). An object that is not listed counts only under its own name.
"""

SYNONYMS = {
    "airplane": "air_plane airbus aircraft biplane jet jetliner monoplane plane seaplane",
    "backpack": "knapsack",
    "bear": "panda",
    "bench": "pew",
    "bicycle": "bike minibike trike unicycle",
    "bird": (
        "blackbird bluebird bluejay buzzard chickadee cockatiel cockatoo condor cormorant cowbird "
        "crow duck egret falcon finch flamingo fowl goose gosling gull heron hummingbird "
        "kingfisher loon lorikeet macaw magpie mallard oriole osprey ostrich owl parakeet parrot "
        "peacock peafowl pelican pheasant pigeon puffin quail raven robin rooster sandpiper "
        "seabird seagull shorebird songbird sparrow swan turkey vulture warbler waterbird "
        "waterfowl willet woodpecker"
    ),
    "boat": (
        "barge battleship canoe catamaran dinghy ferry ferryboat freighter houseboat kayak "
        "lifeboat liner motorboat paddleboat pontoon powerboat riverboat rowboat sailboard "
        "sailboat schooner ship skiff speedboat steamboat steamship trawler tugboat vessel "
        "watercraft yacht"
    ),
    "bowl": "container",
    "bus": "minibus trolley",
    "cake": "cheesecake coffeecake cupcake pancake shortcake",
    "car": "automobile cab coupe hatchback jeep limo minivan sedan suv taxi taxicab van",
    "cat": "feline kitten tabby",
    "cell phone": "cellphone iphone mobile_phone phone smartphone telephone",
    "chair": "seat stool",
    "couch": "chesterfield futon loveseat recliner settee sofa",
    "cow": "bison buffalo bull calf cattle heifer holstein ox zebu",
    "dining table": "desk table",
    "dog": (
        "beagle brindle bulldog canine chihuahua cocker collie corgi dachshund doberman doggie "
        "doggy greyhound hound husky labrador mutt pitbull poodle pug pup puppy retriever "
        "rottweiler schnauzer sheepdog spaniel terrier weimaraner whippet"
    ),
    "donut": "bagel doughnut",
    "fire hydrant": "hydrant",
    "hair drier": "hairdryer",
    "handbag": "briefcase purse wallet",
    "horse": (
        "bronc bronco clydesdale colt equine foal mare mustang palomino pony racehorse stallion"
    ),
    "knife": "pocketknife",
    "laptop": "computer laptop_computer lenovo macbook netbook notebook",
    "motorcycle": "moped motor_bike motor_cycle motorbike scooter",
    "oven": "stove stovetop",
    "person": (
        "adult baby baker bicyclist biker boy bride buyer caller camper chef child cop cowboy "
        "coworker doctor drinker driver father female foreigner gentleman girl grandchild groom "
        "guy hunter kid lady male man mother offender officer passenger patient pitcher player "
        "policeman politician rider serviceman shopper sister skateboarder skater skier "
        "snowboarder soldier solider student teenager thief traveler trespasser villager walker "
        "woman worker"
    ),
    "potted plant": "houseplant",
    "refrigerator": "freezer fridge",
    "sandwich": "burger cheeseburger hamburger sub",
    "sheep": "ewe goat lamb ram",
    "sports ball": "ball",
    "suitcase": "luggage suit_case",
    "surfboard": "longboard shortboard skimboard wakeboard",
    "teddy bear": "teddybear",
    "tennis racket": "racket",
    "tie": "bow",
    "toilet": "commode lavatory potty urinal",
    "traffic light": "stop_light stoplight street_light streetlight traffic_signal",
    "train": "caboose locomotive tramway",
    "truck": "firetruck hauler lorry pickup",
    "tv": "monitor television televison",
}
